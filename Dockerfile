FROM rust:1.95-bookworm AS build
# npm fetches DuckDB's prebuilt library, and Python packs it with the program.
RUN apt-get update && apt-get install -y --no-install-recommends npm python3-venv
WORKDIR /source
COPY . .
RUN mkdir /opt/alluvion && tar -xzf "$(scripts/package)" -C /opt/alluvion --strip-components 1

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates tini tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home alluvion \
    && install -d -o alluvion /project
COPY --from=build /opt/alluvion /opt/alluvion
ENV PATH=/opt/alluvion:$PATH
USER 10001
WORKDIR /project
ENTRYPOINT ["tini", "--", "alluvion"]
CMD ["run"]
