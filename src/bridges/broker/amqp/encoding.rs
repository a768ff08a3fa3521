//! A body that is neither bytes nor text, in AMQP's encoding again.
//!
//! serde_amqp's encoder carries the type of a time over to the next value, and then panics or writes the wrong type.
//! So each value gets an encoder of its own.

use fe2o3_amqp::types::messaging::{AmqpSequence, AmqpValue};
use serde_amqp::{
    Error, Value,
    described::Described,
    lazy::{LazyValue, to_lazy_value},
    primitives::OrderedMap,
    to_vec,
};

pub fn of_value(AmqpValue(value): &AmqpValue<Value>) -> Result<Vec<u8>, Error> {
    to_vec(&AmqpValue(encoded(value)?))
}

pub fn of_sequences(sections: &[AmqpSequence<Value>]) -> Result<Vec<u8>, Error> {
    let section = |AmqpSequence(values): &AmqpSequence<Value>| to_vec(&AmqpSequence(all_encoded(values)?));
    Ok(sections.iter().map(section).collect::<Result<Vec<_>, _>>()?.concat())
}

fn encoded(value: &Value) -> Result<LazyValue, Error> {
    match value {
        Value::List(values) => to_lazy_value(&all_encoded(values)?),
        Value::Map(map) => {
            let pairs = map.iter().map(|(key, value)| Ok((encoded(key)?, encoded(value)?)));
            to_lazy_value(&pairs.collect::<Result<OrderedMap<_, _>, Error>>()?)
        }
        Value::Described(described) => {
            to_lazy_value(&Described { descriptor: described.descriptor.clone(), value: encoded(&described.value)? })
        }
        // The screen passes only arrays of plain values, which have one type.
        plain => to_lazy_value(plain),
    }
}

fn all_encoded(values: &[Value]) -> Result<Vec<LazyValue>, Error> {
    values.iter().map(encoded).collect()
}

#[cfg(test)]
mod tests {
    use serde_amqp::from_slice;

    use super::*;

    const TIME: &[u8] = &[0x83, 0, 0, 0, 0, 0, 0, 1, 0];
    const TEXT: &[u8] = &[0xa1, 1, b'x'];
    const LONG: &[u8] = &[0x81, 0, 0, 0, 0, 0, 0, 1, 0];

    fn compound(code: u8, values: &[&[u8]]) -> Vec<u8> {
        let inside = values.concat();
        [&[code, inside.len() as u8 + 1, values.len() as u8], &inside[..]].concat()
    }

    #[test]
    fn what_follows_a_time_keeps_its_type() {
        for after in [TEXT, LONG, &[0xa0, 1, 7]] {
            let map = compound(0xc1, &[TIME, after]);
            let list = compound(0xc0, &[TIME, after, &map, &[&[0, 0x53, 1], &map[..]].concat()]);
            for value in [&map, &list] {
                let section = [&[0, 0x53, 0x77], &value[..]].concat();
                assert_eq!(of_value(&from_slice(&section).unwrap()).unwrap(), section);
            }
            let section = [&[0, 0x53, 0x76], &list[..]].concat();
            let sequence: AmqpSequence<Value> = from_slice(&section).unwrap();
            assert_eq!(of_sequences(&[sequence.clone(), sequence]).unwrap(), section.repeat(2));
        }
    }
}
