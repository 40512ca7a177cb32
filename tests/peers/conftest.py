def pytest_ignore_collect(config):
    """`make test` installs no peers, and collecting these slow tests would import them."""
    return config.getoption("markexpr") == "not slow" or None
