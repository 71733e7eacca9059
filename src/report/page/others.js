function showRanks() {}
function showMessages() {}
