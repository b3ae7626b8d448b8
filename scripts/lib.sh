# shellcheck shell=bash
# What the scripts here and in .ci/ share. Sourcing it moves to the root of the checkout.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Debian packages, by what they are for. .ci/run installs them all at once.
# shellcheck disable=SC2034 # some are used only by the scripts that source this
{
    for_python=(ca-certificates python3-venv)
    to_build=(build-essential pkg-config libconfig-dev libjansson-dev libmicrohttpd-dev
        libsystemd-dev libzmq3-dev zlib1g-dev)
    for_python_package=(python3-dev)
    to_test=(libcmocka-dev "${for_python_package[@]}")
    to_fuzz=(clang-22 libclang-rt-22-dev llvm-22) # the last names the functions in a report
    to_lint=(clang-format-22 clang-tidy-22 git shellcheck)
    to_package=(file patchelf)
    to_check_packages=(lintian man-db systemd)
}

step() {
    printf '\n== %s\n' "$*" >&2
}

die() {
    printf '%s: %s\n' "$0" "$*" >&2
    exit 1
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        die "there is no sudo here; run this as root, and then try again: $*"
    fi
}

apt_get() {
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -y -o DPkg::Lock::Timeout=300 "$@"
}

# need PACKAGE...: installs those that are missing.
need() {
    if ! command -v dpkg-query >/dev/null; then
        echo "This is not Debian or Ubuntu; trusting that it has what they call: $*" >&2
        return
    fi
    local package missing=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    step "Installing ${missing[*]}"
    # One broken source of packages need not be the one that has these.
    apt_get update || true
    apt_get install --no-install-recommends "${missing[@]}"
}

# GCC 16 and CMake 4.4 are left to the user, since Debian's and Ubuntu's own may be older.
need_to_build() {
    command -v cmake >/dev/null || die "building needs CMake 4.4 or later, and there is no cmake"
    need "${to_build[@]}" "$@"
}

# need_python REQUIREMENTS: installs them into .venv. Python compiles the few modules that get used.
need_python() {
    need "${for_python[@]}"
    [[ -x .venv/bin/pip ]] || python3 -m venv .venv || return
    .venv/bin/pip install --quiet --no-compile --disable-pip-version-check --requirement "$1"
}

# The tests would skip what needs haproxy or promtool. Installing either may start it as a service,
# so that is left to CI and to those who want it.
need_to_test() {
    need_to_build "${to_test[@]}"
    need_python tests/requirements.txt
}

# configure FOLDER [CMAKE_OPTION...]
configure() {
    step "Building in $1"
    cmake -S . -B "$@"
}

# configure_with_ninja FOLDER [CMAKE_OPTION...]: for CI's extra builds, to which make would add a
# fifth. A folder that exists keeps its own generator.
configure_with_ninja() {
    need ninja-build
    CMAKE_GENERATOR=Ninja configure "$@"
}

# configure_fuzzers FOLDER
configure_fuzzers() {
    need_to_build "${to_test[@]}" "${to_fuzz[@]}"
    configure_with_ninja "$1" -DCMAKE_C_COMPILER=clang-22 -DCMAKE_BUILD_TYPE=RelWithDebInfo \
        -DGPUSUM_FUZZ=ON -DGPUSUM_SANITIZE=address,undefined,fuzzer-no-link -DGPUSUM_TESTS=ON \
        -DGPUSUM_CUDA=OFF
}

# compile FOLDER [--target TARGET]
compile() {
    cmake --build "$@" --parallel "$(nproc)"
}

# run_ctest FOLDER
run_ctest() {
    step "Testing $1"
    ctest --test-dir "$1" --output-on-failure --no-tests=error --parallel "$(nproc)"
}

# run_pytest FOLDER [PYTEST_OPTION...]: in $GPUSUM_TEST_PROCESSES processes. Many tests mostly
# sleep, so the default is two for each core, up to 8. It stops after ten failures, since on a
# shared worker that has died each of hundreds of tests would wait for a minute.
run_pytest() {
    local processes=$((2 * $(nproc)))
    processes=${GPUSUM_TEST_PROCESSES:-$((processes < 8 ? processes : 8))}
    GPUSUM_BUILD=$1 .venv/bin/pytest --numprocesses="$processes" --maxfail=10 "${@:2}"
}

# check_self_contained PATTERN FILE...: they may use only the libraries whose paths match, and the C
# and C++ runtimes.
check_self_contained() {
    if ldd "${@:2}" | grep '=>' | grep -vE "$1" |
        grep -vE '^\s*lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+)\.so'; then
        die "those libraries are not bundled"
    fi
}

# Makes the folder $scratch. On exit it goes, and so does a worker from start_worker.
make_scratch() {
    scratch=$(mktemp -d /tmp/gpusum-XXXXXX) # short enough for a socket's path
    trap 'stop_worker || true; rm -rf "$scratch"' EXIT
}

# start_worker PROGRAM: starts it on a socket in $scratch, which becomes GPUSUM_ENDPOINT.
start_worker() {
    export GPUSUM_ENDPOINT=ipc://$scratch/worker.sock
    : >"$scratch/worker.log"
    STATE_DIRECTORY=$scratch "$1" --listen "$GPUSUM_ENDPOINT" 2>"$scratch/worker.log" &
    worker=$!
    local deadline=$((SECONDS + 120))
    until grep -q ' ready$' "$scratch/worker.log"; do
        if ! kill -0 "$worker" 2>/dev/null || ((SECONDS > deadline)); then
            die "the worker did not start: $(cat "$scratch/worker.log")"
        fi
        sleep 0.05
    done
    cat "$scratch/worker.log" >&2
}

stop_worker() {
    local running=${worker:-}
    worker=
    [[ -z $running ]] || { kill "$running" 2>/dev/null && wait "$running"; }
}
