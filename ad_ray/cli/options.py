"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ad_ray.recipes.schema import Task

Data = Annotated[
    Path, Argument(metavar="DATA", help="Class folders of JPEG or PNG slices.", show_default=False)
]
Model = Annotated[
    str,
    Argument(metavar="MODEL", help="A run's model/ folder, or its s3:// URL.", show_default=False),
]
Out = Annotated[Path, Option(metavar="DIR", help="Where results go. Rerun with it to resume.")]
Labels = Annotated[
    Path | None, Option(metavar="TABLE", help="A CSV file with path, label and subject columns.")
]
CacheFolder = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        envvar="AD_RAY_CACHE",
        help="Share preprocessed images between runs. Default: cache/ in --out.",
    ),
]
WeightsFolder = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        envvar="AD_RAY_WEIGHTS",
        help="Pretrained weights, as NAME.safetensors. Default: download them from the hub.",
    ),
]
Address = Annotated[
    str | None, Option(help="A Ray cluster to join. Default: the job's, or else a private Ray.")
]
TaskName = Annotated[Task | None, Option(help="Which stages to tell apart.")]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a recipe's setting, such as epochs=3."),
]
Folds = Annotated[int, Option(min=2, help="Cross-validation folds over people.")]
Seed = Annotated[int, Option(min=0, help="Decides the folds, initial weights and batch order.")]
Workers = Annotated[
    int | None, Option(min=1, help="Data-parallel workers. Default: one for each GPU, or one.")
]
