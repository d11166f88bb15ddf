"""The words of docs/timings.md: the method, and what each suite measures."""

from typing import NamedTuple

OPENING = """\
# Timings

This page has the tables of every benchmark. [Performance](performance.md) has the few figures
that decide a choice, and [`gpupca bench`](bench.md) measures your own files. In a clone of the
repository, these commands repeat a suite and write this page again:

```sh
pip install ".[bench]"
python -m benchmarks engine --json benchmarks/results
python -m benchmarks.report
```

Each suite makes its own data. `--only "CASE CONTENDER"` takes two regular expressions, and
updates just those rows if the saved ones are of the same machine and version.
`benchmarks/gpu.sh` runs the tests and the suites on a GPU. Do not edit this page: its words are
in `benchmarks/sections.py`.

## Method

Each contender runs in a process of its own. Times are seconds from a file in the page cache to
the result. The best call is the fastest of up to three, or of ten or more on small inputs, and
a slow peer makes one call. It leaves out imports, as the first call does. The whole process
runs from starting Python to the end of the first call. Runs differ by 10 to 20%. Two machines
of one name may differ in speed, so compare times within one table only. A blank was not run.
Before each contender on the large files, the suite touches 3 GB of memory, since a virtual machine
otherwise charges whoever comes first for the pages that its host has taken back.

A ratio, which some tables give in brackets, is a contender's time over that of the first in its
case. Unless a section says otherwise, an error is the largest relative error of an eigenvalue
against float64. The peers have [tuned settings and a tuned loader](bench.md#the-peers), and
decode no dates. gpupca makes the dates of a model's calendar when `.pcs` is first used, at 2 µs
each, which only the suite `everything` counts.

The floor is the time to read, inflate and store the data, and to multiply it at the machine's
peak rate as the cheaper standard method must: a Gram matrix, or five Krylov passes. For the
steep spectrum it is the Gram matrix, since five passes are far from enough there. Zarr's zstd
counts as inflating. The floor leaves out opening files, centring, weighting and writing the
patterns.

The fields are synthetic, in float32 with a mean near 288 and one chunk for each map. Each has
300 modes and white noise, with the spectrum, smoothness, persistence and land of a real field,
which is SST anomalies unless a case names another. Jobs find 20 weighted modes unless a case
says otherwise.
"""
OLDER_FIELDS = """\
Its fields were simpler than those of today's suite: they had 25% land, and 300 smooth modes
falling as i^-0.6 into white noise of 0.5 beside a first mode of 1."""


class Section(NamedTuple):
    title: str
    text: str
    layout: str = "rows"
    """The name of a layout in `tables`."""
    uses_fields: bool = True
    """Whether its data are those of `fields`."""


SECTIONS = {
    "realistic-cpu": Section(
        "Fields like real ones",
        """\
The fields follow real SST, height and rain. Their shapes and counts of modes are drawn from a
seed, and every second one is compressed. torch and SciPy get the cheapest setting that reaches
1e-5 on each field, which the suite finds from the true answer. A user could not know it, and
would need a dearer one. The command also saves its result, which no peer does.""",
        "against the fastest",
    ),
    "engine-cpu": Section(
        "From a file, on the CPU",
        """\
This compares every peer on three files. Monthly is 1000 x 360 x 720, compressed is the same
with deflate and shuffle, and daily is 8000 x 180 x 360.""",
    ),
    "engine-cuda": Section(
        "On the GPU",
        """\
On the card, `svd` gets 10,000 x 500,000 values or their transpose, and torch gets its fastest
settings that reach 1e-5. From a file, torch has a loader that reads through pinned memory. cuML
has a row only where it was installed.""",
    ),
    "shapes-cpu": Section(
        "Other shapes and storage",
        """\
This tries shapes, spectra and kinds of storage that nothing was tuned to, with each of gpupca's
solvers. A case that names no shape is the wide field. The steep spectrum ends in noise. The
turbulent field has no low rank: every wave varies by itself, with a power that falls as its
number to the -8/3. The unordered field has its cells shuffled. Tiles and series are compressed
chunks of those shapes, and many-files has a file for each 12 maps. The labelled cases go from a
`DataArray` in memory to 4 labelled modes.

| Samples x cells | small, 4 MB | medium, 0.4 GB | large, 2.1 GB |
| --- | --- | --- | --- |
| wide | 240 x 4,608 | 900 x 115,200 | 1,500 x 360,000 |
| tall | 3,000 x 288 | 60,000 x 2,160 | 240,000 x 2,160 |
| square | 900 x 1,200 | 9,000 x 11,700 | 20,000 x 26,600 |
| short | 30 x 28,800 | 100 x 1,036,800 | 500 x 1,036,800 |""",
        "side by side",
    ),
    "everything-cpu": Section(
        "Every function",
        """\
This times each public function and command, as the better of two calls. The fields are 240 x
4,608 (small, 4 MB), 900 x 115,200 (medium, 0.4 GB) and 1,500 x 360,000 (large, 2.1 GB), and the
tree-ring sites are 1, 4 and 16 synthetic stands. A step's row includes the fit that follows it.
A command also starts Python, imports its libraries and writes its output. `benchmarks/jobs.py`
has each exact call.""",
        "by size",
    ),
    "recipe-cpu": Section(
        "Steps",
        """\
The first cases show what steps add to a plain fit, on the files of the suite `engine`. Daily
anomalies are by day of the year. The others are [indices](indices.md), each from compressed
files that hold 2 GB. There xarray reduces the data first, in float32, and xeofs gets it in
memory. The answer is one number of the result, which shows that both solve the same problem.""",
    ),
    "gaps-cpu": Section(
        "Gaps",
        """\
This fills hidden values, and each tool chooses its own rank. The error is the root mean square
at the hidden points. The synthetic field is 600 x 20,000 of rank 10 with noise of 0.2, and is
scored against the values without noise. The real ones are SST: AVHRR over the Alboran Sea from
DINEOF's example, JMA's COBE, and the Met Office's OSTIA. pydineof takes logarithms, so it gets
the data shifted far from zero.""",
        uses_fields=False,
    ),
    "gaps-cuda": Section(
        "Gaps on the GPU",
        "This finds ten modes of a 4 GB field with 40% missing, on the GPU and on its host's CPU.",
        uses_fields=False,
    ),
    "gap_kinds-cpu": Section(
        "Kinds of gaps",
        "This compares the EOFs under each [kind of gap](gaps.md) with the complete field's.",
        uses_fields=False,
    ),
    "beyond-cpu": Section(
        "Beyond memory",
        """\
This runs the whole command within a budget, on compressed fields of 3500 and 9650 maps of
360 x 720. "Off by" compares the eigenvalues with those found in memory.
In the case at 500 MB/s, reading is held to that rate, and gpupca's budget is a quarter of the
file.""",
    ),
    "beyond-cuda": Section(
        "Beyond the GPU's memory",
        "An 8 GB field gets 2.7 GB of the card and no cache on the host, so it is read repeatedly.",
    ),
    "node-cpu": Section(
        "Cores",
        """\
This shows how jobs scale with threads. The serial share is the part of a one-thread job that
holds the GIL, by `py-spy`, and threads can gain at most its inverse. A node of 64 cores or more
works in pieces that are eight times as large, and the last column is the share of a one-thread job
with those. The files are those of the suite `engine`, and the case with gaps finds 10 modes of
600 x 180 x 360 with clouds.""",
    ),
    "cluster-cpu": Section(
        "Clusters",
        """\
The first cases fit 10 components of a Dask array on two local worker processes. The traffic is
all that is sent in a pass among the client, the scheduler and the workers, for a file in chunks
of whole maps or of time series.""",
    ),
    "interpretation-cpu": Section(
        "Interpretation",
        """\
This times rotation, Rule N, the bootstrap, PC regression, tested maps and figures. The
calibration counts how often tests and intervals are right on synthetic fields with a known
truth.""",
        uses_fields=False,
    ),
    "relatives-cpu": Section(
        "Relatives of PCA",
        """\
Each method starts from the monthly file of the suite `engine`. The difference is the largest
relative difference of a peer's leading values from gpupca's.""",
    ),
    "relatives_accuracy-cpu": Section(
        "Accuracy of the relatives",
        "This compares each method on a float32 file with a dense float64 version of it.",
    ),
    "rings-cpu": Section(
        "Tree rings",
        """\
The timings are on the ITRDB's site ca667, which has over 300 series and 4,600 years. dplPy has
no PCA, so its signal-free regional curve stands in for that. Any cases of stands score each
method against the known climate of [synthetic stands](tree-rings.md).""",
        uses_fields=False,
    ),
    "chronologies-cpu": Section(
        "Chronologies",
        "This measures what each [tree-ring method](tree-rings.md) keeps of a known climate.",
        uses_fields=False,
    ),
    "backend-cpu": Section(
        "As a backend",
        """\
Each backend runs beside the library that it stands in for, with their defaults, on the same
array in memory. All find 10 components, except `PCA.all`. `Eof` is eofs and `EOF` is xeofs. A
case ends in the array's shape and in f4 for float32 or f8 for float64.""",
        "side by side",
        uses_fields=False,
    ),
}
"""By the name of a file in results/, in the page's order."""
