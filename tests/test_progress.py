import sys

from spikewise.progress import note, track


def test_piped_output_holds_only_the_notes_as_typed(capsys):
    assert list(track(iter("abc"), "Working", total=3)) == ["a", "b", "c"]
    note("[red]text[/red]")
    assert capsys.readouterr() == ("", "[red]text[/red]\n")


def test_a_terminal_gets_a_bar_on_standard_error(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert list(track([1, 2], "[b]Working")) == [1, 2]
    output = capsys.readouterr()
    assert output.out == "" and "[b]Working" in output.err
