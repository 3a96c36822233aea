"""`local_binary_pattern` against scikit-image, and the filters: `python benchmarks/filters.py`."""

from baselines.libraries import build_skimage_codes
from session import Baseline, Session, build_parser

BATCH_SIZE = 64
FILTERS = ("self_quotient", "second_derivative", "soft_histogram")


def run_suite(session: Session) -> None:
    baselines = [Baseline("scikit-image", build_skimage_codes, ">= 30")]
    for name in ("P=8, R=1", "P=24, R=3, uniform"):
        session.measure_case(f"local_binary_pattern, {name}", BATCH_SIZE, baselines)
    for name in filter(session.is_selected, FILTERS):
        session.measure_case(name, BATCH_SIZE)
        seconds = session.forward_seconds[name, BATCH_SIZE]
        session.check_target(f"µs a face of `{name}`", 1e6 * seconds / BATCH_SIZE, "<= 40")


if __name__ == "__main__":
    with Session(build_parser(__doc__).parse_args()) as main_session:
        run_suite(main_session)
