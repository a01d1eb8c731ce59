-- Out: names, of the live declared triggers

return {names = call('SMEMBERS', key.declared)}
