"""Sizes past which a problem file is refused."""

MAX_FILE_BYTES = 4_000_000
"""Room for a 400 x 400 matrix written inline. Larger ones go in CSV files."""

MAX_FORMULA_LENGTH = 10_000

MAX_FORMULA_DEPTH = 200
"""Operations inside one another. Each term of a written-out sum counts as one."""

MAX_OPERATIONS = 20_000
"""Operations in one function with its definitions, or in all of a file's constants."""

MAX_COMPUTED_ENTRIES = 250_000_000
"""Array entries that those operations produce in all (2 GB)."""
