"""The run store. Each function here takes a transaction, and is called through `RunStore.do`."""
