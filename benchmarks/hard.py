"""Hard histograms against their baselines: `python benchmarks/hard.py`."""

from baselines import libraries, plain_torch
from harness import measure_statement, time_interleaved
from session import Baseline, Session, build_parser, select_target

OPENCV = Baseline("OpenCV LBPH", libraries.build_opencv_lbph)


def measure_baselines(session: Session) -> None:
    baselines = [
        OPENCV._replace(target=select_target(60, 75)),
        Baseline("scikit-image with `bincount`", libraries.build_skimage_lbp, ">= 60"),
        Baseline("PyTorch `scatter_add`", lambda x: plain_torch.build_scatter_add(*x.inputs, [9])),
    ]
    session.measure_case("grab_histograms", 64, baselines, round_count=21)
    for name in ("grab_histograms", "GRAB"):
        session.measure_case(name, 1, [OPENCV._replace(target=">= 30")], round_count=21)
    session.measure_case("hard, 32×32", 1024, [OPENCV])
    session.measure_case("hard, 4000×3000", 1, [OPENCV], round_count=3)


def measure_thread_scaling(session: Session) -> None:
    for name, batch_size, label in (
        ("grab_histograms", 64, "64 faces"),
        ("grab_histograms", 1024, "1,024 faces"),
        ("hard, seven scales", 64, "64 faces at seven scales"),
    ):
        figure = f"Speedup of hard histograms on two threads, {label}"
        if not session.is_selected(figure):
            continue
        call = session.find_case(name)[1].to_batch(batch_size).run
        seconds = time_interleaved(
            {"one": call, "two": call}, session.get_round_count(21), 0.1, {"two": 2}
        )
        session.check_target(figure, seconds["one"] / seconds["two"], ">= 1.8")


def measure_new_process(session: Session) -> None:
    setup = "import grabtorch; x = torch.randint(0, 256, (3000, 4000), dtype=torch.uint8)"
    first_call = "grabtorch.grab_histograms(x[:150, :130], [9])"
    seconds, _ = measure_statement(first_call, setup)
    session.check_target("Seconds of a process's first call, with cached kernels", seconds, "<= 1")
    one, many = (
        measure_statement(f"grabtorch.grab_histograms(x, [9] * {n})", f"{setup}; {first_call}")[1]
        - n * 64 * 256 * 4 / 1e6  # the result
        for n in (1, 32)
    )
    name = "MB of working memory for 32 scales minus that for one, at 4000×3000"
    session.check_target(name, many - one, "<= 8")


def run_suite(session: Session) -> None:
    measure_baselines(session)
    session.measure_group("options", "hard")
    for name in ("hard, circle", "hard, circle, 36 bins", "hard, circle, 10 bins"):
        session.check_time_ratio(name, "hard, fractional scale", "a fractional square", "<= 1.5")
    measure_thread_scaling(session)
    if not session.options.cases:
        measure_new_process(session)


if __name__ == "__main__":
    with Session(build_parser(__doc__).parse_args()) as main_session:
        run_suite(main_session)
