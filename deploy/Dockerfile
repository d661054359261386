# From the repository's root: docker build -f deploy/Dockerfile -t splitvane .
FROM python:3.11-slim-bookworm AS build
RUN python -m venv /opt/splitvane
WORKDIR /source
COPY requirements.txt ./
RUN /opt/splitvane/bin/pip install --no-cache-dir -r requirements.txt
COPY . ./
RUN /opt/splitvane/bin/pip install --no-cache-dir --no-deps .

FROM python:3.11-slim-bookworm
COPY --from=build /opt/splitvane /opt/splitvane
RUN useradd --uid 10001 --user-group --no-create-home splitvane \
    && install -d -o splitvane -g splitvane -m 700 /data
ENV PATH=/opt/splitvane/bin:$PATH
USER 10001:10001
# Mount the folder that holds splitvane.toml here. In it, set data = "/data/splitvane".
WORKDIR /etc/splitvane
VOLUME /data
EXPOSE 8080 8081
HEALTHCHECK --interval=30s --start-period=60s \
    CMD ["python", "-c", "from urllib.request import *; build_opener(ProxyHandler({})).open('http://127.0.0.1:8081/-/healthy', timeout=5)"]
ENTRYPOINT ["splitvane"]
CMD ["serve"]
