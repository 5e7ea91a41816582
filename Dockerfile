FROM python:3.15-slim-trixie

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore

COPY requirements.lock /opt/model-eval-gate/
# git reads the base commit. Debian removes superseded versions, so a pinned version would break the build.
# ruamel.yaml.clib has no wheel for Python 3.15: it is compiled, and the compiler is removed in the same layer.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git gcc libc6-dev \
    && pip install --require-hashes --only-binary :all: --no-binary ruamel-yaml-clib \
        --build-constraint /opt/model-eval-gate/requirements.lock --requirement /opt/model-eval-gate/requirements.lock \
    && apt-get purge --yes --auto-remove gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /opt/model-eval-gate/
COPY gate /opt/model-eval-gate/gate
RUN pip install --no-deps --no-index --no-build-isolation /opt/model-eval-gate

# No shell, which would drop inputs such as INPUT_API-KEY. No USER, because GitHub requires root.
# -I prevents the pull request's files, and a PYTHONPATH set for other steps, from shadowing the installed modules.
ENTRYPOINT ["/usr/local/bin/python", "-I", "/usr/local/bin/gate", "action"]
