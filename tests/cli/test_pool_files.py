import pytest

from jaxcl.cli.job import load_source


@pytest.mark.parametrize(
    "content",
    [
        "id\n1024\n3\n17\n",
        "\ufeffHeld out\r\n\r\nName;ID\r\na;3,0\r\nb;17,0\r\nc;1024,0\r\n",
        '{"id": 17}\n{"id": 3}\n{"id": 1024}\n',
    ],
    ids=range(3),
)
def test_a_file_of_ids_is_the_test_pool(content, run_flags, digits_folder, tmp_path):
    (path := tmp_path / "ids").write_bytes(content.encode())
    flags = run_flags("--tasks", 1, "--data", digits_folder, "--test-pool", path)
    pools = load_source(flags).stream.pools
    assert sorted(pools.test) == [3, 17, 1024]
    assert not {3, 17, 1024} & {*pools.train, *pools.bound}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id\n3\n2.5\n", "row 3, column 'id': this is no position"),
        ("id\n3\n1.024\n", "could be 1.024 or 1024"),
        ("row\n3\n", "no column named id"),
        ("id\n", "at least one"),
        ("id\n3\n3\n", "the id 3 twice"),
        ("id\n1797\n", "from 0 to 1796"),
    ],
)
def test_a_bad_file_of_ids_is_named(content, message, jaxcl_command, digits_folder, tmp_path):
    (path := tmp_path / "ids").write_text(content)
    status, _, err = jaxcl_command("run", "--data", digits_folder, "--test-pool", path)
    assert status == 2
    assert message in err
