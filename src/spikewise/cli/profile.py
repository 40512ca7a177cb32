"""`spikewise profile`: what a trained model fires and costs."""

from typing import Annotated

import typer

from spikewise.cli import options

TABLE_FILE, SUMMARY_FILE = "layers.csv", "profile.json"


def profile(
    model: options.ModelFile,
    data: options.Data,
    out: options.Out,
    scans: options.Scans = None,
    samples: Annotated[
        int, typer.Option("--samples", metavar="N", min=1, help="The most samples to draw from DATA.")
    ] = 256,
    device: Annotated[
        str,
        typer.Option("--device", metavar="auto|cpu|cuda|mps", help="Where to measure latency and joules."),
    ] = "cpu",
    jobs: options.Jobs = None,
) -> None:
    """Measure a model's firing rates, operations, energy and latency.

    Writes layers.csv and profile.json. DATA needs no labels, and may also be one scan or a folder of them.
    Energy is estimated from the operations, and also measured where RAPL or NVML can be read.

    Example: spikewise profile study/model.safetensors participants.csv --out profile
    """
    from spikewise.data.cache import hash_files
    from spikewise.data.stores import array_digest
    from spikewise.data.tables import write_table
    from spikewise.inference.exits import Confidence
    from spikewise.inference.model_file import load_model
    from spikewise.probes.sampling import draw_samples
    from spikewise.probes.summary import describe, profile_model
    from spikewise.progress import note
    from spikewise.study.folder import open_folder, write_json
    from spikewise.training.devices import resolve_device

    saved, where = load_model(model), resolve_device(device)
    with open_folder(out) as folder:
        drawn, available = draw_samples(data, scans, saved.preprocessing, samples, jobs)
        identity = {"model": hash_files([model]), "samples": len(drawn), "device": str(where)}
        folder.claim("profile", " ".join(map(array_digest, drawn)), identity)
        layers, summary = profile_model(saved.model.to(where), Confidence(saved.threshold), drawn)
        write_table(layers, out / TABLE_FILE)
        write_json(out / SUMMARY_FILE, summary)
    typer.echo(describe(summary, available))
    note(f"Wrote {out / TABLE_FILE} and {out / SUMMARY_FILE}.")
