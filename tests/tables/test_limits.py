"""Each limit of docs/tables.md, in a process that may take little more memory than it has."""

import sys

import pytest

from pyod_context import read_table
from tests.support import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")

SCRIPT = """
import gzip, re, resource, sys, zipfile
import numpy as np, pandas as pd, scipy.sparse
from pyod_context import CADI, read_table
from pyod_context.cli import main

def command(name, first, repeated, *flags):
    with gzip.open(path := f"{sys.argv[1]}/{name}.gz", "wb", 1) as file:
        for part in [first, *[repeated * (2**20 // len(repeated))] * 1024]:
            file.write(part)
    sys.stderr = sys.stdout
    main(["fit", path, *flags, "-o", f"{sys.argv[1]}/model.onnx"])

def workbook():
    with zipfile.ZipFile(path := f"{sys.argv[1]}/book.xlsx", "w", 8, compresslevel=1) as archive:
        with archive.open("xl/sharedStrings.xml", "w") as file:
            for _ in range(1024):
                file.write(b" " * 2**20)
    read_table(path, "xlsx")

ids = pd.DataFrame({"id": np.arange(5_000_001), "x": 1.5})
actors = pd.DataFrame(np.arange(900).reshape(100, 9) % 7)
CADI(context=None, n_estimators=1).fit(actors)
held = int(re.search(r"VmData:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
resource.setrlimit(resource.RLIMIT_DATA, (held + 2**29 + 2**28,) * 2)
for line in sys.argv[2:]:
    try:
        exec(line)
    except ValueError as error:
        print(error)
"""
LIMITS = {
    "CADI().fit(np.ones((9, 2)))": "10 are needed",
    "CADI(context=0, time=8, entities=range(1, 8)).fit(actors)": "may have 6 columns",
    "CADI().fit(np.broadcast_to(1.0, (10**5, 2001)))": "limit is 2,000",
    "CADI(categorical='id').fit(ids)": "limit is 5,000,000",
    "CADI().fit(scipy.sparse.eye(10**6))": "limit is 2,000 columns",
    "CADI().fit(scipy.sparse.eye(10**6, 2000))": "134,217,728 cells",
    r"command('a.csv', b'a,b\n1,', b'x')": "line 2: a row may be 4 MiB",
    r"""command('b.csv', b'a,b\n1,"', b'2,3\n')""": "line 2: a row may be 4 MiB",
    r"command('c.jsonl', b'{', b' ')": "line 1: a row may be 4 MiB",
    r"command('d.csv', b'a,' * 20_000 + b'a\n', b'\n')": "limit is 20,000",
    "command('e.log', b'', b'x', '--format', 'apache')": "line 1: a row may be 4 MiB",
    "command('f.json', b'[', b'{},', '--records', '.')": "over 128 MiB",
    r"""command('g.log', b'#Fields:' + b''.join(b' %d' % n for n in range(20_001)) + b'\n',
        b'1 ' * 20_001 + b'\n', '--format', 'w3c')""": "limit is 20,000",
    "workbook()": "over 512 MiB",
}


@pytest.mark.slow
def test_each_limit_is_refused_in_little_memory(tmp_path):
    printed = run_python(SCRIPT, tmp_path, *LIMITS).splitlines()
    for line, limit in zip(printed, LIMITS.values(), strict=True):
        assert limit in line


def test_a_header_that_is_too_wide_is_refused_before_the_rows_are_read(tmp_path):
    (path := tmp_path / "wide.csv").write_bytes(b"a," * 20_000 + b"a" + b"\n" * 10**5 + b"\xff")
    with pytest.raises(ValueError, match="limit is 20,000"):
        read_table(path)
