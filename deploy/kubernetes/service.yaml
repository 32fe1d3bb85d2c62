apiVersion: v1
kind: Service
metadata:
  name: rimba
  labels: {app.kubernetes.io/name: rimba}
spec:
  selector: {app.kubernetes.io/name: rimba}
  ports:
    - {name: http, port: 80, targetPort: http}
