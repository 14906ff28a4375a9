# An image that stands in for tensorflow/serving: the same ports, variables, folder and commands.
#   docker build -t opweave/serving .
FROM python:3.12-slim

COPY pyproject.toml README.md /tmp/opweave/
COPY src /tmp/opweave/src
RUN pip install --no-cache-dir "/tmp/opweave[serve,image]" && rm -r /tmp/opweave && mkdir /models
COPY docker/tensorflow_model_server docker/tf_serving_entrypoint.sh /usr/bin/

ENV MODEL_BASE_PATH=/models MODEL_NAME=model
EXPOSE 8500 8501
ENTRYPOINT ["/usr/bin/tf_serving_entrypoint.sh"]
