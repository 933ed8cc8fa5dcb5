#!/usr/bin/env bash
# Runs a Windows program under Wine, whose drive is kept in build/windows.
set -euo pipefail
WINEPREFIX="$(cd "$(dirname "$0")/../.." && pwd)/build/windows/drive"
export WINEPREFIX WINEDEBUG=-all
# Microsoft's own C and C++ runtimes come with conda-forge's Python. A crash starts no debugger.
export WINEDLLOVERRIDES='ucrtbase,msvcp140,msvcp140_1,vcruntime140,vcruntime140_1=n,b;winedbg.exe=d'
export KMP_AFFINITY=disabled  # Wine cannot tell PyTorch about NUMA nodes.
export OMP_NUM_THREADS=1
# Python takes pipes as its streams, but not all of Linux's files.
: | wine "$@" 2>&1 | cat
