"""MkDocs hooks: the API reference, and the pages that lie outside docs/."""

import pydoc
import re
from inspect import isclass
from pathlib import Path

import gpupca
from gpupca import errors
from gpupca.field.field import FOR_USERS
from gpupca.registry import ANALYSES

ROOT = Path(__file__).parents[2]
ROOT_PAGES = ("CHANGELOG.md", "CONTRIBUTING.md")

RETURNED = {
    "eof": [
        "gpupca.results.base.Run",
        "gpupca.results.evaluation.Evaluation",
        "gpupca.results.significance.TestedMap",
        "gpupca.results.maps.Compression",
    ],
    "fill": ["gpupca.results.filled.FillResult"],
    "retain": ["gpupca.analysis.interpretation.retention.Retention"],
    "congruence": ["gpupca.analysis.interpretation.congruence.Congruence"],
}
"""What each analysis or its result returns, besides the class that the registry names."""

FOR_THE_ENGINE = """
    cell_variances coefficient_values correlation_values gap_errors gap_model group_sums
    in_data_units kind local_variance_values of own_series prediction projected projection read
    reconstruction regression_values rendered saved_units score_correlations turned undone
    weighted_like window_starts write
    combination curve device_kind facts left left_maps numbers paths per preparation right
    right_maps shift total variances verified window_means
"""
"""Members of results that other modules call, and users do not."""


def analysis(name):
    """An analysis' function, and the classes of what it returns."""
    entry = ANALYSES[name]
    names = {f"gpupca.{name}": getattr(gpupca, name)}
    if entry.result:
        names[entry.result] = entry.member(entry.result)
    return names | {path.rpartition(".")[2]: located(path) for path in RETURNED.get(name, ())}


def located(path):
    if (found := pydoc.locate(path)) is None:
        raise LookupError(f"the reference lists {path}, which does not exist")
    return found


def named(prefix, names):
    return {f"{prefix}.{name}": located(f"{prefix}.{name}") for name in names}


def reference():
    """Each page's title and objects, by the names under which users know them."""
    others = [analysis(name) for name in ANALYSES if name != "eof"]
    exceptions = [name for name in vars(errors) if name.endswith(("Error", "Warning"))]
    return {
        "fields": ("Fields and options", named("gpupca", ["open_field", "Field", "options"])),
        "eof": ("EOFs and their result", analysis("eof") | named("gpupca", ["load"])),
        "analyses": ("Other analyses", {k: v for names in others for k, v in names.items()}),
        "backends": (
            "Matrices and backends",
            named("gpupca", ["svd", "PCA", "IncrementalPCA", "TruncatedSVD"])
            | named("gpupca.compat.eofs", ["Eof", "MultivariateEof"])
            | named("gpupca.compat.xeofs", ["EOF"]),
        ),
        "plot": ("gpupca.plot", named("gpupca.plot", gpupca.plot.__all__)),
        "rings": ("gpupca.rings", named("gpupca.rings", gpupca.rings.__all__)),
        "bench": ("gpupca.bench", named("gpupca.bench", gpupca.bench.__all__)),
        "errors": ("gpupca.errors", named("gpupca.errors", exceptions)),
    }


def directive(name, member):
    """The lines from which mkdocstrings renders one object."""
    path = f"{member.__module__}.{member.__name__}" if callable(member) else name
    options = {"heading": name, "toc_label": name}
    if member is gpupca.Field:
        options["members"] = list(FOR_USERS)
    elif isclass(member):
        options["filters"] = ["!^_", "!^[A-Z]+$", f"!^({'|'.join(FOR_THE_ENGINE.split())})$"]
    return f"::: {path}\n    options: {options}\n"


def on_files(files, config):
    from mkdocs.structure.files import File

    for name, (title, members) in reference().items():
        text = "\n".join([f"# {title}\n", *(directive(*item) for item in members.items())])
        files.append(File.generated(config, f"reference/{name}.md", content=text))
    for name in ROOT_PAGES:
        # Their links are written from the repository's root, and the manual's from docs/.
        text = re.sub(r"\]\((?![a-z]+:|#)", "](../", (ROOT / name).read_text(encoding="utf-8"))
        files.append(File.generated(config, name, content=text.replace("](../docs/", "](")))
    return files


def on_page_markdown(markdown, **_):
    """Mend the links that leave docs/. Those to files that the site lacks become plain text."""
    for name in ROOT_PAGES:
        markdown = markdown.replace(f"](../{name}", f"]({name}")
    return re.sub(r"\[([^]]*)\]\(\.\./[^)]*\)", r"\1", markdown)
