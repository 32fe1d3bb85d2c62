# The model folder. Training jobs write to it while every replica reads it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: rimba-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}
