# shellcheck shell=bash
# Prometheus and promtool, for the Chronosphere tools. The test starts its own server.
install_packages prometheus
