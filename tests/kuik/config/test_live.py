import pytest

from kuik.config import live
from kuik.documents.nodes import DocumentError
from tests.support.objects import sample

ERRORS, SUCCESSFUL = "kuik_config_reload_errors_total", "kuik_config_last_reload_successful"


def scan(seconds):
    return f"mirror: {{destinationScan: {{interval: {seconds}s}}}}\n"


def settled(file):
    file.poll()
    file.poll()
    return file.current.mirror.destination_scan.interval


@pytest.fixture
def path(tmp_path):
    (tmp_path / "config.yaml").write_text(scan(10))
    return tmp_path / "config.yaml"


def test_follows_a_symlink_swap(path, tmp_path):
    link = tmp_path / "link"
    link.symlink_to(path)
    file = live.ConfigFile(link)
    (tmp_path / "new.yaml").write_text(scan(20))
    (tmp_path / "next").symlink_to(tmp_path / "new.yaml")
    (tmp_path / "next").replace(link)
    assert settled(file) == 20


def test_never_applies_the_empty_file_in_the_middle_of_an_edit(path):
    file, applied = live.ConfigFile(path), []
    file.listeners.append(lambda: applied.append(file.current.mirror.destination_scan.interval))
    path.write_text("")
    file.poll()
    path.write_text(scan(20))
    settled(file)
    assert applied == [20]


@pytest.mark.parametrize("spoil", [lambda path: path.write_text(scan(20) + "oops: 1"), lambda path: path.unlink()])
def test_a_bad_reload_is_refused_whole_and_counted_once(path, spoil):
    file, before = live.ConfigFile(path), sample(ERRORS)
    spoil(path)
    assert settled(file) == settled(file) == 10
    assert (sample(ERRORS) - before, sample(SUCCESSFUL)) == (1, 0)
    path.write_text(scan(10))
    settled(file)
    assert sample(SUCCESSFUL) == 1


def test_a_fault_in_a_reload_ends_no_process(path, monkeypatch):
    file = live.ConfigFile(path)
    monkeypatch.setattr(live, "parse_config", lambda *_: 1 / 0)
    path.write_text(scan(20))
    assert (settled(file), sample(SUCCESSFUL)) == (10, 0)


def test_metrics_is_read_at_start_only(path, caplog):
    file = live.ConfigFile(path)
    path.write_text(scan(20) + "metrics: {copyDuration: true}")
    assert settled(file) == 20
    assert not file.current.metrics.copy_duration
    assert "ignored until the process restarts" in caplog.text


def test_only_the_default_file_may_be_absent(tmp_path, monkeypatch):
    monkeypatch.setattr(live, "DEFAULT_PATH", tmp_path / "absent.yaml")
    with pytest.raises(DocumentError, match="cannot read the file"):
        live.ConfigFile(tmp_path / "absent.yaml")
    file = live.ConfigFile(None)
    assert (settled(file), sample(SUCCESSFUL)) == (3600, 1)
    (tmp_path / "absent.yaml").write_text(scan(20))
    assert settled(file) == 20
