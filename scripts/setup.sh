# shellcheck shell=bash
# Sourced by the scripts: installs what is missing, and builds. They run in the repository's root.

heading() {
    printf '\n== %s\n' "$*"
}

# A package is written NAME, or NAME:COMMAND if that command, from anywhere, will do.
is_installed() {
    if [[ $1 == *:* ]]; then
        command -v "${1#*:}" >/dev/null
    else
        [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null) =~ (^|$'\n')installed ]]
    fi
}

apt_get() {
    local command=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=120 "$@")
    if ((EUID == 0)); then
        "${command[@]}"
    elif command -v sudo >/dev/null; then
        sudo "${command[@]}"
    else
        echo "There is no sudo. As root, run: apt-get $*" >&2
        return 1
    fi
}

install_missing() {
    local package missing=()
    for package in "$@"; do
        is_installed "$package" || missing+=("${package%:*}")
    done
    ((${#missing[@]})) || return 0

    if ! command -v apt-get >/dev/null; then
        echo "There is no apt-get; going on as if these were installed: ${missing[*]}" >&2
        return 0
    fi
    heading "Installing ${missing[*]}"
    # One broken source fails the update, although the others may have all that is needed.
    apt_get update || true
    apt_get install -y --no-install-recommends "${missing[@]}"
}

install_build_tools() {
    install_missing gcc:cc libc6-dev g++:c++ cmake:cmake ninja-build:ninja pkg-config:pkg-config \
        libevent-dev libssl-dev libibverbs-dev
}

install_test_tools() {
    local packages=(python3:python3 binutils:nm openmpi-bin:mpirun libopenmpi-dev:mpicc iproute2
        git:git dpkg-dev file:file)
    if [[ $(uname -m) == x86_64 ]]; then # for the Soft-RoCE guest
        packages+=(qemu-system-x86 busybox-static kmod xz-utils ibverbs-providers)
    fi
    install_missing "${packages[@]}"
}

# The Python of the linters and of the package's tests. PYTHON_ENV names another environment.
python_env=$(realpath -m "${PYTHON_ENV:-build-python}")
TORCH_VERSION=2.12.1
python_tools=(ruff==0.17.8 mypy==2.5.0 scikit-build-core==1.2.1)

install_python_env() {
    local wanted="torch==$TORCH_VERSION ${python_tools[*]}" from_pypi=("${python_tools[@]}")
    [[ $(cat "$python_env/belay-versions" 2>/dev/null) != "$wanted" ]] || return 0

    heading "Installing NumPy, PyTorch and the Python linters in $python_env"
    if [[ ! -e $python_env/pyvenv.cfg ]] && command -v micromamba >/dev/null; then
        # PyPI's PyTorch brings gigabytes of CUDA libraries; this one does not.
        local verb=create
        [[ ! -d $python_env/conda-meta ]] || verb=install
        micromamba "$verb" --quiet --yes --prefix "$python_env" --channel conda-forge \
            "pytorch-cpu=$TORCH_VERSION" numpy pip || return
    else
        python3 -c 'import ensurepip' 2>/dev/null || install_missing python3-venv
        [[ -x $python_env/bin/pip ]] || python3 -m venv "$python_env" || return
        from_pypi+=("torch==$TORCH_VERSION" numpy "pip>=22.3")
    fi
    PIP_ROOT_USER_ACTION=ignore "$python_env/bin/python" -m pip install --quiet \
        --disable-pip-version-check "${from_pypi[@]}" || return
    echo "$wanted" >"$python_env/belay-versions"
}

# configure DIRECTORY [CMAKE_FLAG...]; CMAKE_FLAGS adds more.
configure() {
    local directory=$1 flags
    shift
    read -r -a flags <<<"${CMAKE_FLAGS:-}"
    [[ -e $directory/CMakeCache.txt ]] || flags+=(-G Ninja)
    cmake -S . -B "$directory" "$@" "${flags[@]}"
}

# build DIRECTORY [TARGET...]
build() {
    cmake --build "$1" --parallel "$(nproc)" ${2:+--target "${@:2}"}
}

# run_tests DIRECTORY [CTEST_FLAG...]
run_tests() {
    ctest --test-dir "$1" --output-on-failure --no-tests=error --timeout 900 \
        --parallel "${CTEST_PARALLEL_LEVEL:-$(nproc)}" "${@:2}"
}

TEST_LOG=Testing/Temporary/LastTest.log

# count_cases LEAST_FAILURES DIRECTORY...: sums up the last run_tests in each.
count_cases() {
    local directory found=()
    for directory in "${@:2}"; do
        [[ ! -f $directory/$TEST_LOG ]] || found+=("$directory/$TEST_LOG")
    done
    awk -v least_failures="$1" -f scripts/count-cases.awk "${found[@]}" /dev/null
}

has_cuda() {
    grep -q BELAY_HAS_CUDA=1 "$1/compile_commands.json"
}
