from mulligan.common.config_file import parse_config


def test_the_no_break_spaces_of_a_web_page_are_spaces():
    text = "scheduler: slurm\ncontroller: head\njobs:\n  max_attempts: 5\n"
    assert parse_config(text.replace(" ", "\u00a0").encode(), "file") == parse_config(text.encode(), "file")
