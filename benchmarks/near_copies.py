"""What the search for near copies finds in a run, and how much it adds to the whole process.

python benchmarks/near_copies.py [the arguments of jaxcl run]
"""

import contextlib
import io
import sys
import time
from unittest import mock

import psutil

from jaxcl.cli import main
from jaxcl.data.copies import check_for_copies
from jaxcl.data.copies.near import find_near_copies

seconds, findings = [], []


def timed(function):
    def call(*arguments):
        began = time.perf_counter()
        result = function(*arguments)
        seconds.append(time.perf_counter() - began)
        return result

    return call


def noted(*arguments):
    found = find_near_copies(*arguments)
    findings.append(f"{found}: {'alarm' if found.are_many else 'no alarm'}")
    return found


with (
    mock.patch("jaxcl.data.copies.check.find_near_copies", noted),
    mock.patch("jaxcl.streams.dataset_stream.check_for_copies", timed(check_for_copies)),
    mock.patch("jaxcl.tabular.independence.check_for_copies", timed(check_for_copies)),
    contextlib.redirect_stdout(io.StringIO()),
):
    status = main(["run", *sys.argv[1:]])
rest = time.time() - psutil.Process().create_time() - sum(seconds)
print(*findings, sep="\n")
print(f"The search added {sum(seconds):.2f} s to {rest:.1f} s: {sum(seconds) / rest:.1%}")
sys.exit(status)
