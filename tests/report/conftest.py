import base64
from functools import cache
from html.parser import HTMLParser
from pathlib import Path

import pytest

import feynkac as fk

SAVED = Path(__file__).parents[1] / "saved" / "format-1"


class Page(HTMLParser):
    """What a browser would make of some HTML: its tags, its visible text and its images."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.images, self.addresses, self._texts = set(), {}, [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        given = dict(attributes)
        self.addresses += [given[key] for key in ("src", "href") if key in given]
        if tag == "img":
            self.images[given["alt"]] = base64.b64decode(given["src"].partition(",")[2]).decode()

    def handle_data(self, data):
        if self.lasttag != "style":
            self._texts.append(data)

    @property
    def text(self):
        return " ".join(" ".join(self._texts).split())


@pytest.fixture(scope="session")
def parsed():
    return Page


@pytest.fixture(scope="session")
def saved():
    """A fresh copy of the saved result of one kind."""
    return lambda kind: fk.load(SAVED / f"{kind}.fk")


@pytest.fixture(scope="session")
def shared(saved):
    """The same copy for every test, so that each surface is compiled once."""
    return cache(saved)
