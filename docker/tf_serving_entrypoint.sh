#!/bin/sh
# opweave itself reads MODEL_NAME and MODEL_BASE_PATH.
exec tensorflow_model_server --port=8500 --rest_api_port=8501 "$@"
