# What GKE Autopilot's refusals say of a Job with a GPU: a node selector names the card, and few keys are allowed.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: { name: autopilot }
spec:
  matchConstraints:
    resourceRules: [{ apiGroups: [batch], apiVersions: [v1], operations: [CREATE], resources: [jobs] }]
  variables:
    - { name: pod, expression: object.spec.template.spec }
    - { name: allowed, expression: "['cloud.google.com/gke-accelerator', 'kubernetes.io/arch']" }
  validations:
    - expression: "'cloud.google.com/gke-accelerator' in variables.pod.nodeSelector"
    - expression: variables.pod.nodeSelector.all(key, key in variables.allowed)
    - expression: >-
        variables.pod.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms
        .all(term, term.matchExpressions.all(rule, rule.key in variables.allowed))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: { name: autopilot }
spec: { policyName: autopilot, validationActions: [Deny] }
