# Source this to make the go command fetch this repository's modules from the checkout's
# commits, as it would from a git URL. It sets root to the root module's path.
root=$(GOWORK=off go list -m)
export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$PWD.insteadOf" GIT_CONFIG_VALUE_0="https://$root"
export GOPRIVATE=$root GOWORK=off
