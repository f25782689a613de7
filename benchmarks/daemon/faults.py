"""Injects field faults into an encrypted site of real processes, in private network and mount namespaces.

sudo python -m benchmarks.daemon.faults [--cache DIR] [FAULT...]

Each fault begins in the middle of a gesture. "ok after" is the time from its end (the restart's launch, for a killed
process) until the daemon prints the state `ok`. Movements are counted from its start until six seconds after that.
It needs iproute2, util-linux and, for the clock step, a C compiler.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from benchmarks.daemon.live_site import LiveSite, prepare_stream_and_model
from benchmarks.daemon.network import HOST_IP, Network
from ninesight.takes import open_take

FAULT_S, OBSERVATION_S = 6, 6
# No namespace has a wall clock of its own, and libfaketime breaks Python's sleep.
STEPPED_CLOCK = """
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
int clock_gettime(clockid_t clock, struct timespec *now) {
    static volatile long long *step_s;
    if (!step_s) step_s = mmap(0, 8, PROT_READ, MAP_SHARED, open(getenv("STEP_FILE"), O_RDONLY), 0);
    int failed = syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_REALTIME) now->tv_sec += *step_s;
    return failed;
}
"""


def run_without_fault(site, network):
    time.sleep(site.loop_duration_s - OBSERVATION_S)


def kill_centre_node(site, network, name="r1c1"):
    site.kill_process(name)
    time.sleep(FAULT_S)
    site.start_node(name)


def kill_corner_node(site, network):
    kill_centre_node(site, network, "r0c0")


def kill_depth_node(site, network):
    kill_centre_node(site, network, "depth")


def kill_host(site, network):
    site.kill_process("host")
    time.sleep(FAULT_S)
    site.start_host()


def boot_without_centre_node(site, network):
    site.kill_process("host")
    site.kill_process("r1c1")
    site.start_host()
    time.sleep(2 * FAULT_S)
    site.start_node("r1c1")


def cut_link(site, network, seconds=FAULT_S):
    network.loss = 1
    time.sleep(seconds)
    network.loss = 0


def cut_link_briefly(site, network):
    cut_link(site, network, 1.3)


def emulate_wifi(site, network):
    """2% loss and 3 ms of delay each way, with a third of a second at 200 ms every two seconds."""
    network.loss = 0.02
    for _ in range(FAULT_S):
        for network.delay_s, seconds in ((0.003, 1.67), (0.2, 0.33)):
            time.sleep(seconds)
    network.loss = network.delay_s = 0


def step_wall_clocks(site, network):
    """Every process's wall clock goes a day ahead, then a day behind, and then is restored."""
    for step_s in (86_400, -86_400, 0):
        with (site.directory / "step").open("r+b") as file:
            file.write(step_s.to_bytes(8, sys.byteorder, signed=True))
        time.sleep(FAULT_S / 2)


def suspend_node(site, network):
    site.processes["r0c1"].send_signal(signal.SIGSTOP)
    time.sleep(FAULT_S)
    site.processes["r0c1"].send_signal(signal.SIGCONT)


def suspend_host(site, network):
    site.processes["host"].send_signal(signal.SIGSTOP)
    time.sleep(FAULT_S)
    site.processes["host"].send_signal(signal.SIGCONT)


def fill_disk(site, network):
    log, filler = site.directory / "data" / "events.jsonl", site.directory / "data" / "filler"
    with log.open("a") as file:  # to the end of its last block, or the next records would still fit
        file.write("{}".ljust(4096 + (-log.stat().st_size - 1) % 4096) + "\n")
    with suppress(OSError):
        filler.write_bytes(bytes(8 << 20))
    time.sleep(2 * FAULT_S)
    filler.unlink()


def cut_power(site, network):
    """The host dies while it records, and leaves half a line in the log."""
    site.kill_process("host")
    site.start_host("--record", site.directory / "cut.mcap")
    site.wait_until_ok(site.get_stream_time_s())
    time.sleep(2 * FAULT_S)
    last = [record for record in site.records if record["event"] == "gesture"][-1]
    length_s = last["emitted_s"] + site.get_stream_time_s() - last["received_s"]
    site.kill_process("host")
    with (site.directory / "data" / "events.jsonl").open("a") as log:
        log.write('{"event": "gest')
    print(f"  (the recording opens with {open_take(site.directory / 'cut.mcap').duration_s:.2f} of {length_s:.2f} s)")
    site.start_host()


def truncate_model(site, network):
    model = site.directory / "gestures.onnx"
    content = model.read_bytes()
    model.write_bytes(content[: len(content) // 2])
    site.processes["host"].send_signal(signal.SIGHUP)
    time.sleep(FAULT_S)
    model.write_bytes(content)
    site.processes["host"].send_signal(signal.SIGHUP)


FAULTS = [
    run_without_fault,
    kill_centre_node,
    kill_corner_node,
    kill_depth_node,
    kill_host,
    boot_without_centre_node,
    cut_link,
]
FAULTS += [
    cut_link_briefly,
    emulate_wifi,
    step_wall_clocks,
    suspend_node,
    suspend_host,
    fill_disk,
    cut_power,
    truncate_model,
]


def run_fault(site, network, fault):
    midpoints_s = [
        (movement.start_s + movement.end_s) / 2 for movement in site.ground_truth if movement.label != "none"
    ]
    time.sleep(min((midpoint_s - site.get_stream_time_s()) % site.loop_duration_s for midpoint_s in midpoints_s))
    start_s = site.get_stream_time_s()
    fault(site, network)
    end_s = site.get_stream_time_s()
    recovery_s = site.wait_until_ok(end_s)
    time.sleep(OBSERVATION_S)
    outcome_counts = Counter(outcome.kind.value for time_s, outcome in site.list_outcomes() if time_s > start_s)
    during = [
        record for record in site.records if start_s < record["received_s"] < end_s and record["event"] == "health"
    ]
    print(
        f"{fault.__name__:26} ok after {recovery_s:3.1f} s  {dict(outcome_counts)}  load {os.getloadavg()[0]:.1f}",
        flush=True,
    )
    if during:
        print(f"{'':26} {during[-1]['fps']} fps, {during[-1]['state']} {during[-1]['reason'][:140]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", nargs="*", metavar="FAULT", help=", ".join(fault.__name__ for fault in FAULTS))
    parser.add_argument("--cache", type=Path, help="where to keep the stream and the model for another run")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.inside:
        os.execvp("unshare", ["unshare", "--net", "--mount", sys.executable, *sys.orig_argv[1:], "--inside"])
    faults = [fault for fault in FAULTS if fault.__name__ in options.faults or not options.faults]

    with tempfile.TemporaryDirectory() as temporary_directory:
        directory, network, environment = Path(temporary_directory), Network(), {}
        stream, model = prepare_stream_and_model(options.cache or directory / "made")
        if step_wall_clocks in faults:
            (directory / "step").write_bytes(bytes(8))
            compile_c = ["cc", "-shared", "-fPIC", "-o", directory / "step.so", "-x", "c", "-"]
            subprocess.run(compile_c, input=STEPPED_CLOCK, text=True, check=True)
            environment = {"LD_PRELOAD": str(directory / "step.so"), "STEP_FILE": str(directory / "step")}
        (directory / "data").mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "data", directory / "data"], check=True)
        try:
            link = {"listen": f"tcp://{HOST_IP}:5909", "http": "", "node_prefix": network.board_command_prefix}
            with LiveSite(directory, stream, model, environment=environment, **link) as site:
                site.start_host()
                site.start_nodes()
                site.wait_until_ok(0, timeout_s=180)
                time.sleep(OBSERVATION_S)
                for fault in faults:
                    run_fault(site, network, fault)
                printed = {record["id"] for record in site.records if record["event"] == "gesture"}
                lines = (directory / "data" / "events.jsonl").read_text().splitlines()
                lost = printed - {json.loads(line).get("id") for line in lines}
                print(f"{len(printed)} events, {len(lost)} missing from the log, whose every line parses")
        finally:
            subprocess.run(["umount", "--lazy", directory / "data"], check=True)


if __name__ == "__main__":
    main()
