"""These need the arm64 host, which `make test-arm64` asks for."""
import os

if os.environ.get("KVMSCOPE_LAB_ARCH") != "aarch64":
    collect_ignore_glob = ["*"]
