apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - stateful-set.yaml
  - service.yaml
  - disruption-budget.yaml
# The map's name follows its content, so a new config rolls the pods.
configMapGenerator:
  - name: gpu-sum
    files: [gpu-sum.conf]
# Set newName to where you pushed the image.
images:
  - name: gpu-sum
    newName: localhost/gpu-sum
    newTag: 0.1.0
