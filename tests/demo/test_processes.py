import os

import pytest

from ninesight.demo.processes import ProcessGroup, run_command
from ninesight_calibration.errors import InputError


def test_a_failed_command_raises_with_the_process_name_and_its_error(tmp_path):
    arguments = "ninesight_edge.cli:main", "--config", tmp_path / "absent.toml"
    with ProcessGroup(tmp_path, "r0c0") as processes, pytest.raises(InputError, match=r"'r0c0'.*absent\.toml"):
        processes.wait_for_calls(processes.submit_call("r0c0", run_command, *arguments))


def test_each_complete_line_is_read_once_and_a_crash_reports_the_last_log_line(tmp_path):
    with ProcessGroup(tmp_path, "daemon") as processes:
        for output, expected_lines in (b"first\nsec", [b"first\n"]), (b"ond\n", [b"second\n"]), (b"", []):
            processes.wait_for_calls(processes.submit_call("daemon", os.write, 1, output))
            assert list(processes.read_new_lines("daemon")) == expected_lines
        processes.submit_call("daemon", os.write, 2, b"starting\nillegal instruction\n")
        with pytest.raises(InputError, match=r"(?s)'daemon'.*log line: illegal instruction$"):
            processes.wait_for_calls(processes.submit_call("daemon", os._exit, 1))
