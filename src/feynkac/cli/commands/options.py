"""The arguments and options that commands share."""

from typing import Annotated

import typer

Problem = Annotated[
    str,
    typer.Argument(description="A TOML file, a DeepBSDE JSON file, or a name from 'feynkac list'."),
]
Saved = Annotated[str, typer.Argument(description="A file that --out or save() wrote.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", description="Change a parameter. May be repeated."),
]
Method = Annotated[
    str | None, typer.Option(description="Such as deep-bsde, dbdp or deep-galerkin.")
]
Choices = Annotated[
    list[str] | None,
    typer.Option("--option", metavar="NAME=VALUE", description="Change an option of the method."),
]
Rtol = Annotated[float, typer.Option(description="Error bar wanted, relative to the value.")]
Atol = Annotated[
    float | None,
    typer.Option(description="Absolute allowance. [default: from the problem's scale]"),
]
Steps = Annotated[
    int | None, typer.Option(description="Solve a scheme of this many steps, not continuous time.")
]
Seed = Annotated[int, typer.Option(description="One seed gives one result.")]
Effort = Annotated[float, typer.Option(description="Multiplies the caps on work.")]
Dtype = Annotated[str, typer.Option(description="float32 or float64.")]
Decimal = Annotated[
    str | None, typer.Option(description="The decimal mark, if the file is ambiguous.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", description="Replace existing files.")]
Resume = Annotated[
    bool, typer.Option("--resume", description="Continue this command's interrupted run.")
]
AsJson = Annotated[bool, typer.Option("--json", description="Print one JSON object.")]
Distributed = Annotated[
    bool,
    typer.Option("--distributed", description="Share the work within a Slurm or Open MPI job."),
]
Coordinator = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", description="Share the work: where rank 0 listens."),
]
Processes = Annotated[
    int | None, typer.Option(description="With --coordinator: how many share it.")
]
Rank = Annotated[int | None, typer.Option(description="With --coordinator: which this is, from 0.")]
States = Annotated[str, typer.Option(description="Headings of the states, with commas.")]
