"""Measures every figure of docs/speed.md: `python benchmarks/run.py --out docs/speed.csv`.

With that output file, it also updates the tables of docs/speed.md and the README's headlines.
With `--only` or `--cases`, an existing output file keeps the figures that are not measured.
It exits with 1 if a target is missed, after it has written every file.
"""

import breadth
import commands
import filters
import geometry
import hard
import report
import soft
from results import read_rows
from session import Session, build_parser

# A case is measured once, so the suites that time it beside baselines are first.
SUITES = {
    "hard": hard,
    "soft": soft,
    "filters": filters,
    "geometry": geometry,
    "breadth": breadth,
    "commands": commands,
}


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=SUITES, default=[], help="run these suites")
    commands.add_arguments(parser)
    options = parser.parse_args()
    updates_docs = options.out is not None and options.out.resolve() == report.CSV_PATH
    keeps_rows = (options.only or options.cases) and options.out and options.out.exists()
    with Session(options, read_rows(options.out) if keeps_rows else []) as session:
        breadth.check_exports_have_cases(options.device)
        for name, suite in SUITES.items():
            if name in options.only or not options.only:
                print(f"\n{name}")
                suite.run_suite(session)
        if updates_docs:
            session.write_file()
            report.update_documents()


if __name__ == "__main__":
    main()
