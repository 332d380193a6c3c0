# shellcheck shell=bash
eval "$(apogee completion bash)"
