-- Out: now, and the limits that hold for the whole app

return {now = now, limits = state.limits}
