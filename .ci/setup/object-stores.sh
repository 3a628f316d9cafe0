# Servers for tests/exporters/files: SeaweedFS (S3), Azurite (Azure Blob) and a GCS emulator.

if [ ! -x "$TOOLS/seaweedfs/bin/weed" ]; then
    micromamba create -q -y -p "$TOOLS/seaweedfs" -c conda-forge seaweedfs
fi
export AIOOPENFEATURE_TEST_WEED="$TOOLS/seaweedfs/bin/weed"

if [ ! -x "$TOOLS/azurite/node_modules/.bin/azurite-blob" ]; then
    npm install --silent --no-audit --no-fund --prefix "$TOOLS/azurite" azurite@3.35.0
fi
export AIOOPENFEATURE_TEST_AZURITE="$TOOLS/azurite/node_modules/.bin/azurite-blob"

# The emulator's version is pinned because tests/exporters/files/gcs_emulator.py patches it. The vendors'
# own clients read back what the exporter wrote.
uv pip install -q gcp-storage-emulator==2026.7.19 google-cloud-storage azure-storage-blob boto3
