from grabtorch.pipeline.progress import Progress


def test_messages_are_printed_as_text(capsys):
    Progress().log_message("a\x1b[2J\n:smile: [bold]b")
    assert capsys.readouterr().err == "a\\x1b[2J\\n:smile: [bold]b\n"
