-- The stock of one product. A reservation succeeds exactly if enough items are in stock.
initial = 0

function step(stock, op)
  if op.f == "restock" then
    return stock + op.input
  elseif op.f == "reserve" then
    local succeeds = stock >= op.input
    if op.ok and op.output ~= succeeds then
      return nil
    end
    return succeeds and stock - op.input or stock
  elseif op.f == "read" then
    return (not op.ok or op.output == stock) and stock
  end
  error("unknown operation " .. op.f)
end
