"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ad_ray.recipes.schema import Task
from ad_ray.storage import locate

Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A folder or archive of scans, here or on s3://, or hf://datasets/OWNER/NAME.",
        show_default=False,
    ),
]
Model = Annotated[
    str,
    Argument(metavar="MODEL", help="A run's model/ folder, here or on s3://.", show_default=False),
]
# Typer takes no union as a type, so these are Any: a Path or an S3Path.
Out = Annotated[
    Any, Option(metavar="DIR", parser=locate, help="Where results go. Rerun with it to resume.")
]
Labels = Annotated[
    Any,
    Option(metavar="TABLE", parser=locate, help="CSV, TSV or Excel: label, and path or subject."),
]
Where = Annotated[
    list[str] | None,
    Option(metavar="CONDITION", help="Keep the table's rows that meet it: 'age>=60'. Repeat it."),
]
Exclude = Annotated[
    Any, Option(metavar="TABLE", parser=locate, help="Leave out those in its subject column.")
]
Target = Annotated[
    str | None,
    Option(metavar="COLUMN", help="Predict this number from the label table, not a class."),
]
Repeats = Annotated[
    int, Option(min=1, help="Cross-validate this many times, each time with other folds.")
]
Prevalence = Annotated[
    list[float] | None,
    Option(metavar="SHARE", help="Give predictive values at this prevalence: 0.1. Repeat it."),
]
AgeAdjustment = Annotated[
    bool,
    Option("--age-adjustment/--no-age-adjustment", help="Adjust for age, if the table has ages."),
]
Splits = Annotated[
    Any, Option(metavar="TABLE", parser=locate, help="Your own folds: subject and fold columns.")
]
CacheFolder = Annotated[
    Any,
    Option(
        metavar="DIR",
        parser=locate,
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
Recipe = Annotated[str, Option(metavar="NAME", help="A recipe, a timm network or a TOML file.")]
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
Gpu = Annotated[
    bool | None,
    Option(
        "--gpu/--no-gpu", help="Default: if the cluster has or can start one.", show_default=False
    ),
]
