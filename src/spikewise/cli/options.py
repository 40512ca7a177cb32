"""Arguments and options that several commands share.

Those that default to None were not given, so a --config file or the data decides.
"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Data = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="A CSV, TSV or XLSX table, a BIDS folder, a folder per class, an .npz, or CIFAR or MNIST.",
    ),
]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model.safetensors from `study` or `train`.")]
Inputs = Annotated[list[Path], Argument(metavar="INPUT", help="Scans, images, folders, tables or an .npz.")]
Out = Annotated[Path, Option("--out", metavar="DIR", help="The folder to write to.")]

Label = Annotated[str | None, Option("--label", metavar="COLUMN", help="The column that holds the class.")]
Subject = Annotated[
    str | None,
    Option(
        "--subject",
        metavar="COLUMN",
        help="The column that groups a person's scans; `path` if every scan is another person.",
    ),
]
Scans = Annotated[
    Path | None, Option("--scans", metavar="DIR", help="A folder of scans, matched to the table by subject.")
]
Channels = Annotated[
    str | None, Option("--channels", metavar="A,B", help="Several contrasts of each subject, as channels.")
]
Positive = Annotated[
    str | None,
    Option("--positive", metavar="CLASS", help="The positive class. Default: the one that is not a control."),
]
FoldColumn = Annotated[
    str | None, Option("--fold-column", metavar="COLUMN", help="The column that holds your own folds.")
]
Covariates = Annotated[
    str | None,
    Option("--covariates", metavar="A,B", help="Columns, such as age and sex, that the scans must beat."),
]
Site = Annotated[
    str | None,
    Option(
        "--site",
        metavar="COLUMN",
        help="The column that holds the site: results by site, and folds that each leave a site out.",
    ),
]
By = Annotated[str | None, Option("--by", metavar="A,B", help="Columns by which to break the results down.")]

Space = Annotated[
    str | None,
    Option(
        "--space",
        metavar="raw|standard",
        help="raw (the default) registers and masks each scan; standard only resamples it.",
    ),
]
VoxelSize = Annotated[
    float | None,
    Option("--voxel-size", metavar="MM", help="The voxel size of the standard grid. Default: 4."),
]

Model = Annotated[str | None, Option("--model", metavar="NAME", help="The model. Default: vt-snn-xnor.")]
Init = Annotated[
    str | None, Option("--init", metavar="MODEL", help="A model.safetensors whose weights to start from.")
]
Epochs = Annotated[
    int | None, Option("--epochs", metavar="N", help="Passes over the data. Default: from the data's size.")
]
Seed = Annotated[int | None, Option("--seed", metavar="N", help="The seed of splits, weights and batches.")]
Config = Annotated[
    Path | None, Option("--config", metavar="FILE.toml", help="A recipe, or an earlier run's config.toml.")
]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any other setting. May be repeated.")
]

Device = Annotated[
    str, Option("--device", metavar="auto|cpu|cuda|mps", help="Where to run; auto takes a GPU if it can.")
]
Devices = Annotated[
    int | None,
    Option(
        "--devices",
        metavar="N",
        min=1,
        help="GPUs on each machine. `train` shares each batch among them; other commands share out jobs.",
    ),
]
Scheduler = Annotated[
    str | None,
    Option("--scheduler", metavar="ADDRESS", help="A Dask cluster that shares this machine's storage."),
]
Jobs = Annotated[
    int | None, Option("--jobs", metavar="N", min=1, help="Parallel processes. Default: one for each core.")
]
