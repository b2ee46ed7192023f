# shellcheck shell=bash
# What `--features kafka` needs to build librdkafka, which brings the mock cluster that the tests use.
install_packages build-essential pkg-config libssl-dev zlib1g-dev
