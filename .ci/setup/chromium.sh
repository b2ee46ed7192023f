# shellcheck shell=bash
# A real browser for the tests of `computer` steps.
install_packages chromium
