from sfp.store.migrations import was_pooled_wrongly as was_pooled_wrongly
