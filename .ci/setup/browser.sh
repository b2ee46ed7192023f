# shellcheck shell=bash
# What the console's browser tests, linter and type checker need. Chromium comes from chromium.sh.
npm ci --prefix tests/browser --no-audit --no-fund
