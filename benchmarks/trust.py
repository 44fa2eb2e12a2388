"""A call whose rule uses `run.trusts`, by the amount of trusted context.

Run `python benchmarks/trust.py`.
"""

import contextlib
import logging
import tempfile
from pathlib import Path

import timing

from wal_gateway import Denied, Gateway

POLICY = "version: 1\nrules: [{id: known, allow: send, when: run.trusts(args.to)}]"


def main() -> None:
    logging.disable()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        Path(folder, "policy.yaml").write_text(POLICY)
        gateway = stack.enter_context(Gateway(Path(folder, "wal"), Path(folder, "policy.yaml")))
        send = gateway.tool("send", effect="read")(lambda to: None)

        def subject(name: str, texts: list[str], value: str) -> timing.Subject:
            with gateway.run(name) as run:
                for number, text in enumerate(texts):
                    run.add_context(f"m{number}", text, trusted=True)

            def call() -> None:
                with contextlib.suppress(Denied):
                    send(value)

            def round() -> list[float]:
                with gateway.run(name):
                    return timing.timed(call, 20)

            return round

        mails = [f"Please write to user{number}@shop.test today." for number in range(10_000)]
        cases = {
            "10 contexts": (mails[:10], "eve@shop.test"),
            "10,000 contexts": (mails, "eve@shop.test"),
            "100 kB in 400 kB": (["a " * 200_000 + "a"], " a" * 50_000 + " "),
            "400 kB in 1.6 MB": (["a " * 800_000 + "a"], " a" * 200_000 + " "),
        }
        found = timing.interleave({name: subject(name, *case) for name, case in cases.items()}, 5)
    print(timing.machine())
    timing.print_samples(found)
    few, many, short, long = (found[name] for name in cases)
    timing.print_rows(
        [
            timing.Row("10,000 contexts against 10", many.over(few), 1.5),
            timing.Row("Four times the text", long.over(short), 5),
        ]
    )


if __name__ == "__main__":
    main()
