#!/usr/bin/env bash
# Packs tksg for Windows, installs the archive under Wine with no network, and drafts a DICOM film under a path with
# accents. Run it from an environment with the `dev` extra: tests/wine.sh [FOLDER]
# It needs micromamba, and Debian's wine, wine64, gcc-mingw-w64-x86-64-win32 and iproute2.
set -euo pipefail
work=$(realpath "${1:-$(mktemp -d)}")
mkdir -p "$work" && cd "$work"
export WINEPREFIX=$work/wine WINEDEBUG=-all LC_ALL=C.UTF-8
# NumPy crashes on Wine's own C runtime. With no built-in C++ runtime either, the archive has to bring one.
export WINEDLLOVERRIDES='mscoree,mshtml=;ucrtbase,vcruntime140,vcruntime140_1=n,b;msvcp140,msvcp140_1=n'

if [ ! -d python ]; then
    micromamba create -q -y -p "$work/python" --platform win-64 --override-channels -c conda-forge python=3.11
    find python -iname 'msvcp140*.dll' -delete # python.org's Python has none
fi
if [ ! -d wine ]; then
    wine winecfg -v win10 </dev/null
    # Rust extensions call this one function, which Wine 8 lacks.
    x86_64-w64-mingw32-gcc -shared -x c - -o wine/drive_c/windows/system32/bcryptprimitives.dll -ladvapi32 <<'C'
unsigned char SystemFunction036(void *, unsigned long);
__declspec(dllexport) int ProcessPrng(void *buffer, unsigned long long size) { return SystemFunction036(buffer, size); }
C
    wineserver -w
fi
[ -d archive ] || tksg pack --out archive --platform windows-x86_64 --python 3.11

home="$WINEPREFIX/drive_c/José Łódź"
rm -rf "$home" && mkdir -p "$home/films"
cp "$(python -c 'import data_store; print(data_store.__path__[0])')/data/RG1_J2KR.dcm" "$home/films"
cd "$home"
offline() {
    unshare --net --map-root-user sh -c 'ip link set lo up; "$@" </dev/null; status=$?; wineserver -w; exit $status' - \
        env -u PYTHONPATH wine "$@" 2>&1 | cat
}
offline "$work/python/python.exe" "Z:$(echo "$work"/archive/*.zip)" tksg
offline tksg/Scripts/tksg.exe report films --out 'C:\José Łódź\drafts' --format sr,pdf,hl7
grep -q '"status": "reported"' drafts/reports.jsonl
ls drafts/sr/*.dcm drafts/pdf/*.pdf drafts/hl7/*.hl7
echo "Under Wine, the archive installs with no network and drafts a DICOM film."
