def pytest_addoption(parser):
    parser.addoption("--scale", type=float, default=1, help="use this share of the rows")
