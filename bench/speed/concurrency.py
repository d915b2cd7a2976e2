"""The throughput of concurrent jobs on one device, against that of sequential ones."""

import tempfile
import time
from collections.abc import Iterator

from clwfbench.bench import run
from clwfbench.bench.speed.workloads import BenchmarkConfig

HEADINGS = ["Concurrent jobs", "Seconds", "Jobs per minute", "Ratio"]
JOB_COUNTS = {"cpu": 2, "cuda": 8}


def _time_study(config: BenchmarkConfig, concurrency: int) -> float:
    """Return the wall-clock seconds of one compact `csdi` job for each seed, with the start of their processes."""
    with tempfile.TemporaryDirectory() as output_directory:
        start = time.perf_counter()
        result = run(
            "pm25",
            output_directory,
            methods=["csdi"],
            trials=JOB_COUNTS[config.device],
            settings=config.settings,
            device=config.device,
            data_dir=config.data_directory,
            jobs=concurrency,
            report=False,
            quiet=True,
        )
        if len(result.failures):
            raise RuntimeError(f"a timed job failed: {result.failures['error'].iloc[0]}")
        return time.perf_counter() - start


def measure_concurrency(config: BenchmarkConfig) -> Iterator[list[str]]:
    job_count = JOB_COUNTS[config.device]
    seconds_by_concurrency = {concurrency: _time_study(config, concurrency) for concurrency in (1, job_count)}
    for concurrency, seconds in seconds_by_concurrency.items():
        ratio = seconds_by_concurrency[1] / seconds
        yield [str(concurrency), f"{seconds:.1f}", f"{60 * job_count / seconds:.1f}", f"{ratio:.2f}"]
