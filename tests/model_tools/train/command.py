"""`llamaranth train`, in this process, with its errors raised."""

import argparse

from llamaranth.commands import train


def run(*arguments):
    parser = argparse.ArgumentParser()
    train.add_arguments(parser)
    train.main(parser.parse_args([*map(str, arguments)]))
