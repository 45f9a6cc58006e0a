FROM python:3.14-slim
# For networks or molecules: members train them, and fairness and probes run them.
# "--all-extras".
ARG EXTRAS=""
# Some of torch's CUDA operators are Triton kernels, which need a C compiler when they first run.
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 ${EXTRAS:+gcc libc6-dev} \
    && rm -rf /var/lib/apt/lists/* && pip install --no-cache-dir uv

WORKDIR /source
COPY pyproject.toml README.md ./
COPY schemas schemas
COPY libs libs
COPY services services
RUN UV_PROJECT_ENVIRONMENT=/opt/fedbus uv sync --no-dev --no-editable --no-cache $EXTRAS
ENV PATH=/opt/fedbus/bin:$PATH

# A new volume takes its owner from the folder that it is first mounted on.
# Triton keeps its compiled kernels in the home directory.
# The broker's image runs as user 1000 too, so it can read the certificate that we make for it.
RUN useradd --uid 1000 --create-home fedbus && mkdir /state && cd /state \
    && install --directory --owner fedbus --mode 700 /work init kafka postgres blobs demo member \
        admission client-selection privacy-accountant verification robust-aggregation \
        attack-evaluation fairness audit gateway
USER fedbus
WORKDIR /work
