"""`ninesight demo`."""

import signal
import sys
from collections import Counter
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Annotated

import typer

from ninesight.cli.common import JsonFlag, print_result

if TYPE_CHECKING:
    from ninesight.demo.scoring import Outcome
    from ninesight.demo.session import GestureRecord

_ROW_FORMAT = "{:>7}  {:<12} {:<12} {:>5}  {:>8}  {}"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_demo(
    seconds: Annotated[float | None, typer.Option(min=0, help="Play for this long, not once through (25 s).")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Recognise a simulated person's gestures through a plant, with ten real nodes and the real daemon.

    Example: ninesight demo --seconds 60
    """
    from ninesight.demo.scoring import OutcomeKind
    from ninesight.demo.session import run_session

    def print_status(text: str) -> None:
        print(text, file=sys.stderr if as_json else sys.stdout, flush=True)

    for signal_number in _STOP_SIGNALS:
        if signal_number != signal.SIGHUP or signal.getsignal(signal_number) != signal.SIG_IGN:  # respect nohup
            signal.signal(signal_number, _handle_stop_signal)
    counts, performed_gestures = Counter[OutcomeKind](), set()
    with suppress(KeyboardInterrupt), closing(run_session(seconds, print_status)) as outcomes:
        for outcome in outcomes:
            if not counts and not as_json:
                print_status(
                    "\n" + _ROW_FORMAT.format("time", "performed", "recognised", "score", "depth", "").rstrip()
                )
            counts[outcome.kind] += 1
            movement = outcome.ground_truth
            if movement and movement.is_gesture:
                performed_gestures.add(movement)
            if outcome.event:
                record = outcome.event.model_dump() | {"performed": movement and movement.label}
                print_result(record, _format_row(outcome), as_json)
            elif not as_json:
                print_status(_format_row(outcome))
    if counts:
        right_count, false_count = counts[OutcomeKind.RIGHT], counts[OutcomeKind.FALSE_ALARM]
        print_status(f"\nRecognised {right_count} of {len(performed_gestures)} gestures; false alarms: {false_count}.")


def _handle_stop_signal(*_: object) -> None:
    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)  # a second signal must not interrupt the cleanup
    raise KeyboardInterrupt


def _format_row(outcome: Outcome[GestureRecord]) -> str:
    movement, event = outcome.ground_truth, outcome.event
    start_s = next(source.start_s for source in (movement, event) if source)
    performed = "-" if movement is None else movement.label if movement.is_gesture else "(a fidget)"
    label, score = (event.label, f"{event.score:.2f}") if event else ("-", "")
    depth = f"{event.depth_mm:.0f} mm" if event and event.depth_mm is not None else ""
    return _ROW_FORMAT.format(f"{start_s:.1f} s", performed, label, score, depth, outcome.kind)
